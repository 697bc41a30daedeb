"""Footprints as Shapely geometry, for an independent check."""

import shapely
from shapely import affinity


def outline(footprint):
    length, width, radius = footprint.shape
    body = shapely.Point(0, 0).buffer(radius, quad_segs=64) if radius else shapely.box(-length, -width, length, width)
    turned = affinity.rotate(body, footprint.heading, origin=(0, 0), use_radians=True)
    return affinity.translate(turned, footprint.x, footprint.y)
