"""The import path of `KdeArrays` in pickles from earlier releases. They store its fields by position."""

from streamdiv.density.arrays import KdeArrays

Bank = KdeArrays
