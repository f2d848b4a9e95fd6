"""The Conformer inference code that the Granite and Parakeet networks share."""
