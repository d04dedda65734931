from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
ONLINE = [line for line in (HERE / "requirements-online.txt").read_text().splitlines() if not line.startswith("#")]

setup(
    name="alsolike",
    version="0.1.0.dev0",
    description="Recommendations from an event log, as Spark batch jobs",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    package_dir={"": "lib"},
    packages=find_packages("lib"),
    package_data={"alsolike": ["py.typed", "spark/*.properties", "evaluation/*.html"]},
    entry_points={"console_scripts": ["alsolike = alsolike.cli:main"]},
    install_requires=[
        *ONLINE,
        "delta-spark>=4.1,<4.6",  # it needs JARs of its own version, so only tested ones
        "faiss-cpu>=1.9",
        "jinja2>=3.1",
        "lightgbm>=4.5",
        "matplotlib>=3.8",
        "mlflow>=3.1,<4",
        "mmh3>=5",
        "optuna>=4",
        "packaging>=23",
        "psycopg[binary]>=3.2",
        "pyspark>=4.0.1,<=4.3.0",  # what Delta supports; pip would download newer ones only to reject them
        "python-calamine>=0.3",
        "redis>=5.2",
    ],
    extras_require={
        "torch": ["torch>=2.4"],
        "text": ["sentence-transformers>=6"],  # earlier ones run the code that a model's folder brings
        "catboost": ["catboost>=1.2.8"],
        "dev": [
            "catboost>=1.2.8",
            "chispa",
            "deltalake>=1.8",
            "httpx2",
            "hypothesis",
            "implicit>=0.7.2",
            "import-linter>=2.18",
            "jsonschema-rs",
            "moto[s3]>=5.1",
            "mypy",
            "openpyxl",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ranx",
            "ruff",
            "schemathesis>=4.32",
            "types-tabulate",
        ],
        "benchmarks": ["deltalake>=1.8", "gensim>=4.3", "implicit>=0.7.2", "psutil"],
    },
)
