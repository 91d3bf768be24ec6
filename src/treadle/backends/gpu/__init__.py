"""What the back ends for GPUs share: their passes, their grids, and their reports of failures."""
