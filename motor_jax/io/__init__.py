"""Files: outputs, migrations, arrays, tables and pages."""
