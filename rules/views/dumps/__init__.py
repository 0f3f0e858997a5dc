"""What a job's dumps say about a hang or a slow rank. `hostcheck job` judges live stacks and RAS reports here too."""
