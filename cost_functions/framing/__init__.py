"""Working on a picture of any size: crops at the model's size, and putting them back."""
