"""Train on arrays, open the run again, and classify images that it has not seen."""

import tempfile

from sklearn.datasets import load_digits

import morphtransformer as mt

digits = load_digits()
images, labels = digits.images / 16, digits.target

with tempfile.TemporaryDirectory() as run:
    mt.train((images[:-200], labels[:-200]), out=run, epochs=2)
    classifier = mt.load(run)
    print("Held-out accuracy:", classifier.metrics["accuracy"])
    print("Predicted:", classifier.predict(images[-5:]), "True:", labels[-5:])
    accuracy = classifier.evaluate((images[-200:], labels[-200:]))["accuracy"]
    print("Accuracy on the last 200:", accuracy)
