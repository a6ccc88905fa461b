"""Writers of a study in other programs' formats."""
