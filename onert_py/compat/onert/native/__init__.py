"""The paths under which onert's programs import the classes of its native module."""
