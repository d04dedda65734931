"""The config file, composed of the settings that are declared beside their code. It reads and fits nothing."""
