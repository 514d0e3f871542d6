"""Notebooks as programs: their studies, profiles, plans and pages."""
