"""What vision towers share: their record, their blocks, their pixels and their loading."""
