"""The training loop, and all that patches Keras, TensorFlow or keras-hub or uses a private name."""
