"""The job behind `sgg-d2 predict`: many images and videos, into a folder."""
