"""Makes short videos of a drawn scene that drifts to the right."""

from pathlib import Path

import cv2
import numpy as np

SCENE = Path(__file__).parents[1] / "compatibility" / "version_1" / "scene.png"


def write_video(path, length, rate=10):
    scene = cv2.imread(str(SCENE))
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, scene.shape[1::-1])
    for number in range(length):
        video.write(np.roll(scene, number // 2, axis=1))
    video.release()
    return path
