"""PDF files, read with PDFium. These modules are imported on first use."""
