"""Making priors: images, learners, and the run that trains them."""
