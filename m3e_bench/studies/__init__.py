"""The studies behind `m3e study`, each with its figure and CSV."""
