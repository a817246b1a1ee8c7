"""Looking at arrays, and editing tensors. Imported on first use, because pyqtgraph is slow to load."""
