from tracewake.cli._start import script

script()
