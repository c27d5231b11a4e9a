import json
import re
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_deepptych as dp
from napari_deepptych.io.stacks import is_stack, read_stack


def grid(frames):
    return frames.reshape(3, 5, *frames.shape[1:])


def mosaic(frames):
    return np.concatenate([np.concatenate(row, axis=1) for row in grid(frames)])


def as_samples(frames, alpha=False):
    return np.stack([frames] * 3 + [np.full_like(frames, 255)] * alpha, axis=-1)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"compression": "lzw"}),
        ("u1", {"compression": "packbits"}),
        ("u2", {"compression": "deflate", "predictor": True}),
        ("u2", {"byteorder": ">"}),
        ("u2", {"imagej": True}),
        ("u2", {"imagej": True, "truncate": True}),
        ("u2", {"ome": True}),
        ("u2", {"metadata": None}),
        ("i2", {"tile": (16, 16)}),
        ("u4", {"bigtiff": True}),
        ("f4", {"imagej": True, "byteorder": ">"}),
        ("f8", {}),
    ],
)
def test_every_encoding_gives_the_same_frames(tmp_path, frames, optics, dtype, options):
    tifffile.imwrite(tmp_path / "a.tif", frames.astype(dtype), **options)
    read = dp.read(tmp_path / "a.tif", optics).frames
    assert_array_equal(read, frames)
    assert read.dtype == dtype


def test_packed_12_bit_pixels_are_unpacked(tmp_path):
    values = np.arange(0, 4096, 64, dtype=np.uint16).reshape(8, 8) + 63
    bits = np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:]
    packed = np.packbits(bits).tobytes().ljust(values.nbytes, b"\0")
    tifffile.imwrite(tmp_path / "a.tif", np.frombuffer(packed, np.uint16).reshape(8, 8))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["BitsPerSample"].overwrite(12)
    assert_array_equal(read_stack(tmp_path / "a.tif").frames, values)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (grid, {"photometric": "minisblack"}),
        (grid, {"imagej": True}),
        (grid, {"ome": True, "metadata": {"axes": "TZYX"}}),
        (mosaic, {}),
        (lambda frames: as_samples(mosaic(frames)), {}),
        (as_samples, {}),
        (lambda frames: as_samples(frames, alpha=True), {}),
        (lambda frames: np.stack([frames] * 3, 1), {"photometric": "rgb", "planarconfig": 2}),
        (lambda frames: np.moveaxis(frames, 0, -1), {}),
        (lambda frames: np.moveaxis(frames, 0, -1), {"planarconfig": "contig"}),
        (lambda frames: 255 - frames, {"photometric": "miniswhite"}),
    ],
)
def test_every_layout_gives_the_same_frames(tmp_path, frames, optics, layout, options):
    tifffile.imwrite(tmp_path / "a.tif", layout(frames), **options)
    assert_array_equal(dp.read(tmp_path / "a.tif", optics).frames, frames)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (lambda colour: np.moveaxis(colour, 0, -1), {"photometric": "rgb"}),
        (lambda colour: colour.swapaxes(0, 1), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        (lambda colour: colour, {"photometric": "minisblack"}),
        (lambda colour: np.stack([mosaic(channel) for channel in colour], -1), {}),
        (lambda colour: np.stack([grid(channel) for channel in colour], -1), {}),
    ],
)
def test_true_colour_gets_a_leading_axis(tmp_path, colour, optics, layout, options):
    tifffile.imwrite(tmp_path / "a.tif", layout(colour), **options)
    assert_array_equal(dp.read(tmp_path / "a.tif", optics).frames, colour)


@pytest.mark.parametrize("metadata", [{}, None])
def test_appended_pages_are_all_read_in_order(tmp_path, frames, optics, metadata):
    for index, frame in enumerate(frames):
        compression = "lzw" if index % 2 else None
        tifffile.imwrite(
            tmp_path / "a.tif", frame, append=True, metadata=metadata, compression=compression
        )
    assert_array_equal(dp.read(tmp_path / "a.tif", optics).frames, frames)


def test_a_thumbnail_is_not_a_frame(tmp_path, frames, optics):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(frames)
        tiff.write(frames[0, :5, :5], subfiletype=1)
    assert_array_equal(dp.read(tmp_path / "a.tif", optics).frames, frames)


def write_ome_set(folder, frames):
    planes = "".join(
        f'<TiffData FirstT="{5 * n}" IFD="0" PlaneCount="5">'
        f'<UUID FileName="part_{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(3)
    )
    for n, part in enumerate(np.split(frames, 3)):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image><Pixels DimensionOrder="XYCZT" '
            'Type="uint8" SizeX="20" SizeY="12" SizeC="1" SizeZ="1" SizeT="15">'
            f"{planes}</Pixels></Image></OME>"
        )
        tifffile.imwrite(folder / f"part_{n}.ome.tif", part, description=xml, metadata=None)


def test_an_ome_set_opens_from_any_file_or_from_its_folder(tmp_path, frames, optics):
    write_ome_set(tmp_path, frames)
    assert_array_equal(dp.read(tmp_path / "part_1.ome.tif", optics).frames, frames)
    assert_array_equal(dp.read(tmp_path, optics).frames, frames)


def test_a_missing_file_of_an_ome_set_is_not_filled_with_zeros(tmp_path, frames, optics):
    write_ome_set(tmp_path, frames)
    (tmp_path / "part_2.ome.tif").unlink()
    with pytest.raises(dp.InputError, match="missing"):
        dp.read(tmp_path / "part_0.ome.tif", optics)


@pytest.mark.parametrize(
    ("options", "pixel_um"),
    [
        ({"ome": True, "metadata": {"PhysicalSizeX": 1625, "PhysicalSizeXUnit": "nm"}}, 1.625),
        ({"imagej": True, "resolution": (0.5, 0.5), "metadata": {"unit": "micron"}}, 2),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
    ],
)
def test_pixel_size_comes_from_the_metadata(tmp_path, frames, optics, options, pixel_um):
    tifffile.imwrite(tmp_path / "a.tif", frames, **options)
    assert dp.read(tmp_path / "a.tif", optics).optics.pixel_um == pytest.approx(pixel_um)


def test_ome_exposures_follow_their_channels(tmp_path, colour, optics):
    seconds = np.arange(1, 46).reshape(15, 3) / 100
    metadata = {"axes": "TCYX", "Plane": {"ExposureTime": seconds.ravel().tolist()}}
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, colour.swapaxes(0, 1), photometric="minisblack", metadata=metadata)
    assert dp.read(path, optics).exposure == pytest.approx(1e3 * seconds.T)


def test_micromanager_tags_give_exposure_and_pixel_size(tmp_path, frames, optics):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for index, frame in enumerate(frames):
            tag = json.dumps({"Exposure-ms": 10 + index, "PixelSizeUm": 0.8})
            tiff.write(frame, metadata=None, extratags=[(51123, "s", 0, tag, False)])
    acquisition = dp.read(tmp_path / "a.tif", optics)
    assert_array_equal(acquisition.exposure, np.arange(10, 25))
    assert acquisition.optics.pixel_um == 0.8


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"ome": True}, {"compression": "lzw", "metadata": None}]
)
def test_a_truncated_file_is_refused_wherever_it_was_cut(tmp_path, frames, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, frames, **options)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 40, 97):
        path.write_bytes(whole[:length])
        with pytest.raises(dp.InputError, match=r"a\.tif.*(truncated|empty)"):
            read_stack(path)


@pytest.mark.parametrize("shape", [(81, 64, 64), (4, 16, 20, 20), (60, 64)])
def test_a_wrong_grid_is_refused_even_if_an_axis_happens_to_fit(tmp_path, shape):
    tifffile.imwrite(tmp_path / "a.tif", np.ones(shape, np.uint8), photometric="minisblack")
    with pytest.raises(dp.InputError, match="8 × 8 grid needs 64"):
        dp.read(tmp_path / "a.tif", dp.CameraArray(grid=(8, 8), aperture_px=6))


@pytest.mark.parametrize(
    ("shape", "options", "claimed"),
    [
        ((81, 8, 8), {}, True),
        ((5, 7, 8, 8), {}, True),
        ((8, 8), {}, False),
        ((9, 9, 3), {}, False),
        ((100, 8, 8), {}, False),
        ((81, 8, 8), {"imagej": True, "metadata": {"axes": "ZYX"}}, False),
        ((5, 5, 8, 8), {"ome": True}, False),
    ],
)
def test_unrelated_tiffs_are_left_to_other_readers(tmp_path, shape, options, claimed):
    tifffile.imwrite(tmp_path / "a.tif", np.ones(shape, np.uint8), **options)
    assert is_stack(tmp_path / "a.tif") == claimed


def test_micromanager_s_separate_files_give_their_exposures(tmp_path, frames, optics):
    for index, frame in enumerate(frames):
        info = json.dumps({"Exposure-ms": 10 + index, "PixelSize_um": 0.8})
        name = f"img_channel000_position000_time{index:09}_z000.tif"
        tifffile.imwrite(tmp_path / name, frame, imagej=True, metadata={"Info": info})
    acquisition = dp.read(tmp_path, optics)
    assert_array_equal(acquisition.exposure, np.arange(10, 25))
    assert acquisition.optics.pixel_um == 0.8


def test_ome_planes_may_be_listed_in_any_order(tmp_path, frames, optics):
    planes = {"ExposureTime": list(range(1, 16))}
    tifffile.imwrite(
        path := tmp_path / "a.ome.tif", frames, metadata={"axes": "TYX", "Plane": planes}
    )
    xml = tifffile.tiffcomment(path)
    listed = re.findall("<Plane [^>]*/>", xml)
    assert len(listed) == 15
    tifffile.tiffcomment(path, xml.replace("".join(listed), "".join(listed[::-1])).encode())
    assert_array_equal(dp.read(path, optics).exposure, 1e3 * np.arange(1, 16))


def write_mmstack(path, frames, channels):
    """One file of a set, laid out as Micro-Manager does: each frame 162 bytes after its tags."""
    summary = b'{"MicroManagerVersion": "2.0", "Frames": 1, "Channels": 15, "Prefix": "a"}'
    data, link, index = bytearray(struct.pack("<I28xII", 42 << 16 | 0x4949, 2355492, 74)), 4, b""
    data += summary
    for channel in channels:
        frame, start = frames[channel].astype("<u2"), len(data)
        record = b'{"Exposure-ms": %d}\0' % (10 + channel)
        tags = {256: frame.shape[1], 257: len(frame), 258: 16, 262: 1, 273: start + 162}
        tags |= {278: len(frame), 279: frame.nbytes}
        struct.pack_into("<I", data, link, start)
        data += b"\x08\0" + b"".join(struct.pack("<HHII", tag, 4, 1, v) for tag, v in tags.items())
        data += struct.pack("<HHII", 51123, 2, len(record), start + 162 + frame.nbytes)
        link, index = len(data), index + struct.pack("<5I", channel, 0, 0, 0, start)
        data += bytes(start + 162 - link) + frame.tobytes() + record
    struct.pack_into("<6I", data, 8, 54773648, len(data), 483765892, 0, 99384722, 0)
    path.write_bytes(data + struct.pack("<II", 3453623, len(channels)) + index)


def test_micromanager_s_exposures_follow_its_index_across_files(tmp_path, frames, optics):
    write_mmstack(tmp_path / "a_MMStack_Pos0.ome.tif", frames, [2, 0, 1, 3, 4, 5, 6])
    write_mmstack(tmp_path / "a_MMStack_Pos0_1.ome.tif", frames, range(14, 6, -1))
    acquisition = dp.read(tmp_path, optics)
    assert_array_equal(acquisition.frames, frames)
    assert_array_equal(acquisition.exposure, np.arange(10, 25))
