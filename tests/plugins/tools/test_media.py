import random
from base64 import b64decode
from io import BytesIO

import pytest
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from raven_kernel import RavenError
from raven_kernel.testing import ScriptedModel, call, say
from raven_media import is_image, is_pdf, load_image, pdf_text


def encoded(picture, kind, **options):
    picture.save(content := BytesIO(), kind, **options)
    return content.getvalue()


def sent(content):
    image = load_image(content)
    picture = Image.open(BytesIO(b64decode(image.data)))
    assert image.media_type == Image.MIME[picture.format]
    return picture


def pdf(*texts, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")] = names(Font=names(F=font))
        stream = ContentStream(None, writer)
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(content := BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF"])
def test_each_format_is_known_and_sent_in_one_that_vendors_take(kind):
    content = encoded(Image.new("RGB", (30, 20), "red"), kind)
    assert is_image(content[:16])
    picture = sent(content)
    assert picture.format in ("PNG", "JPEG", "WEBP")
    assert picture.size == (30, 20)
    assert picture.convert("RGB").getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=5)


@pytest.mark.parametrize("text", [b"", b"BMW sales rose in May", b"RIFF is a container", b"II*"])
def test_text_is_not_taken_for_media(text):
    assert not is_image(text) and not is_pdf(text)


def test_a_small_plain_image_is_sent_unchanged():
    content = encoded(Image.new("RGBA", (8, 8)), "PNG")
    assert b64decode(load_image(content).data) == content


def test_a_large_photo_is_scaled_turned_upright_and_loses_its_exif():
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Camera"
    picture = sent(encoded(Image.new("RGB", (6400, 3200)), "JPEG", exif=exif))
    assert picture.size == (784, 1568)
    assert not picture.getexif()


def test_xmp_data_is_dropped():
    content = encoded(Image.new("RGB", (8, 8)), "JPEG", xmp=b"<GPSLatitude>51</GPSLatitude>")
    assert b"GPS" in content
    assert b"GPS" not in b64decode(load_image(content).data)


def test_a_heavy_image_is_made_light():
    noise = Image.frombytes("RGB", (1000, 1000), random.Random(0).randbytes(3_000_000))
    assert len(b64decode(load_image(encoded(noise, "PNG")).data)) <= 1_500_000


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_stays_grey(kind):
    picture = sent(encoded(Image.new("I;16", (2000, 10), 0x8000), kind))
    assert picture.getpixel((5, 5)) == pytest.approx((128, 128, 128), abs=2)


def test_a_damaged_image_is_explained():
    content = encoded(Image.effect_noise((99, 99), 50), "PNG")
    for length, reason in [(10, "header is damaged"), (500, "truncated")]:
        with pytest.raises(RavenError, match=reason):
            load_image(content[:length])


def test_too_many_pixels_are_refused():
    with pytest.raises(RavenError, match="80,000,000 pixels"):
        load_image(encoded(Image.new("1", (9000, 9000)), "PNG"))


def test_a_pdf_gives_its_text_page_by_page():
    assert pdf_text(pdf("one", "two")) == "[page 1]\none\n\n[page 2]\ntwo"


@pytest.mark.parametrize(
    ("content", "reason"),
    [(pdf(""), "no text"), (pdf("a", password="x"), "password"), (b"%PDF-1.4 x", "cannot be read")],
    ids=["scan", "locked", "damaged"],
)
def test_a_pdf_without_readable_text_is_explained(content, reason):
    with pytest.raises(RavenError, match=reason):
        pdf_text(content)


async def test_read_file_shows_the_model_an_image_whatever_its_name(make_raven, workspace):
    (workspace / "shot.txt").write_bytes(encoded(Image.new("RGB", (8, 8)), "PNG"))
    model = ScriptedModel(call("read_file", path="shot.txt"), say("seen"))
    async with make_raven(model, only=["files"]) as raven:
        await raven.run("Look")
    assert [image.media_type for image in model.requests[1].messages[-1].images] == ["image/png"]


async def test_read_file_pages_a_pdf(make_raven, workspace):
    (workspace / "a.pdf").write_bytes(pdf("one", "two"))
    async with make_raven(ScriptedModel(), only=["files"]) as raven:
        assert await raven.call_tool("read_file", path="a.pdf", offset=4) == "[page 2]\ntwo"
        (workspace / "a.pdf").write_bytes(pdf("new"))
        assert await raven.call_tool("read_file", path="a.pdf") == "[page 1]\nnew"
