"""Write one self-contained HTML file about the dataset and its runs."""
