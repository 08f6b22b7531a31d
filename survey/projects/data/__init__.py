"""Made-up data sets. Each public function fills the folder of the data set that has its name."""
