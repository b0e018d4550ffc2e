"""This directory goes on the PYTHONPATH of a captured program, so it holds nothing but the hook."""
