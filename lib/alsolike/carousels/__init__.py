"""Carousels, the lists shown beside a trigger item, and their evaluation."""
