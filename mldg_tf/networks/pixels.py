"""From pixels of any size, or from a file's bytes, to what an image network takes."""

import dataclasses

import tensorflow as tf

_JPEG_OR_PNG = r"^(\xff\xd8\xff|\x89PNG)"
_IS_PNG = b"\x89PNG"
_HAS_ALPHA = r"^.{25}[\x04\x06]|tRNS.*IDAT"
# Files that TensorFlow's decoder reads differently from Pillow, by a pattern in their bytes.
_UNFAITHFUL = {
    "has an EXIF orientation": (
        r"\x01\x12\x00\x03\x00\x00\x00\x01\x00[\x02-\x08]"
        r"|\x12\x01\x03\x00\x01\x00\x00\x00[\x02-\x08]\x00"
        r"|\x01\x12\x00\x04\x00\x00\x00\x01\x00\x00\x00[\x02-\x08]"
        r"|\x12\x01\x04\x00\x01\x00\x00\x00[\x02-\x08]\x00"
        r'|tiff:Orientation(="|>)[2-8]|Raw profile type exif'
    ),
    "has 16 bits per channel": r"^\x89PNG.{20}\x10",
    "is CMYK": r"^\xff\xd8.*\xff[\xc0-\xc2]\x00\x14\x08.{4}\x04",
}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}


@dataclasses.dataclass(frozen=True)
class Framing:
    """How an image becomes a square of `size`.

    With a `crop`, the square is central and spans that share of the shorter side. Without one,
    the whole image is squeezed into it.
    """

    size: int
    method: str = "bilinear"
    crop: float | None = None

    @property
    def key(self) -> tuple[int, str | None]:
        """Its part of a cache key."""
        return self.size, None if self == Framing(self.size) else f"{self.method} {self.crop}"

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        """Maps RGB values [N, H, W, 3] from 0 to 255 to float16 [N, size, size, 3].

        float16 is what the cache stores: half the space, with room for 12-bit scans. Rounding here
        gives an export the very numbers that training saw.
        """
        sides = tf.cast(tf.shape(pixels)[1:3], tf.float32)
        kept = sides if self.crop is None else tf.fill([2], self.crop * tf.reduce_min(sides))
        scale = self.size / kept
        # Resizing first and cropping then would make a long strip huge.
        framed = tf.raw_ops.ScaleAndTranslate(
            images=tf.cast(pixels, tf.float32),
            size=[self.size, self.size],
            scale=scale,
            translation=scale * (kept - sides) / 2,
            kernel_type=_KERNELS[self.method],
        )
        square = tf.ensure_shape(framed, [None, self.size, self.size, 3])
        return tf.cast(tf.clip_by_value(square, 0, 255), tf.float16)


def on_white(rgba: tf.Tensor) -> tf.Tensor:
    """Lays an image over white, so that dark lines on a clear background stay visible."""
    rgba = tf.cast(rgba, tf.float32)
    opacity = rgba[..., 3:] / 255
    return rgba[..., :3] * opacity + 255 * (1 - opacity)


def decode(encoded: tf.Tensor) -> tf.Tensor:
    """Decodes one file to RGB [H, W, 3] exactly as training does, or fails and says why."""
    # The regular expressions need text, and Latin-1 makes each byte one character.
    text = tf.strings.unicode_transcode(encoded, "ISO-8859-1", "UTF-8")

    def contains(pattern: str) -> tf.Tensor:
        return tf.strings.regex_full_match(text, f"(?s).*?(?:{pattern}).*")

    faults = {"is not a JPEG or PNG file": ~contains(_JPEG_OR_PNG)}
    faults.update({fault: contains(pattern) for fault, pattern in _UNFAITHFUL.items()})
    checks = [
        tf.debugging.Assert(
            ~found, [f"An image {fault}. Decode it yourself and call the `pixels` signature."]
        )
        for fault, found in faults.items()
    ]
    with tf.control_dependencies(checks):
        encoded = tf.identity(encoded)

    def png() -> tf.Tensor:
        # Asked to add an alpha channel to a PNG of under 8 bits, TensorFlow makes it clear.
        return tf.cond(
            contains(_HAS_ALPHA),
            lambda: on_white(tf.io.decode_png(encoded, channels=4)),
            lambda: tf.cast(tf.io.decode_png(encoded, channels=3), tf.float32),
        )

    def jpeg() -> tf.Tensor:
        rgb = tf.io.decode_jpeg(encoded, channels=3, dct_method="INTEGER_ACCURATE")
        return tf.cast(rgb, tf.float32)

    return tf.cond(tf.strings.substr(encoded, 0, len(_IS_PNG)) == _IS_PNG, png, jpeg)
