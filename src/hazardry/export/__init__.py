"""Text, HTML, JSON and workbook output."""
