"""Looking after services between deploys: supervision, the digest watch and pruning."""
