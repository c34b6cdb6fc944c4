"""The frozen data types: platform, instance, mapping, schedule and objective."""
