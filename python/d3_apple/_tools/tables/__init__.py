"""Users' own data as rows: request files, tables and folders in, and tables out."""
