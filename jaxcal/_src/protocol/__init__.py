"""What every calibrator has: its base class, floor, layout, stored form and name."""
