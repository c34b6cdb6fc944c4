"""From mappings and genomes to scores and schedules."""
