"""An object detector, built as TensorFlow's Object Detection API exports one."""

import pytest

import tfparser
from tests.importer.building import add_placeholder, assert_runs_match_tensorflow, build_graph, v1
from tests.importer.control_flow_versions import both_control_flow_versions
from tests.reference import BACKENDS, sample_array, tf

IMAGE_SIZE, GRID_SIZE, CLASS_COUNT, MAX_DETECTIONS = 32, 8, 3, 20
OUTPUTS = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]


def preprocess_images(images):
    def resize_image(image):
        return v1.image.resize_bilinear(image[None], [IMAGE_SIZE, IMAGE_SIZE])[0], tf.shape(image)

    with tf.control_dependencies([v1.assert_equal(tf.shape(images)[3], 3), v1.assert_positive(tf.size(images))]):
        resized, _ = tf.map_fn(resize_image, tf.cast(images, tf.float32), fn_output_signature=(tf.float32, tf.int32))
    return resized * (2 / 255) - 1


def build_backbone(rng, x):
    for count in (16, 24):
        x = tf.nn.conv2d(x, sample_array(rng, (3, 3, x.shape[-1], count)) * 0.2, 2, "SAME")
        statistics = [abs(sample_array(rng, [count])) * 0.2 + shift for shift in (1, 0, 0, 1)]
        x = tf.nn.relu6(v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0])
    heads = [tf.nn.conv2d(x, sample_array(rng, (1, 1, 24, count)) * 0.2, 1, "SAME") for count in (4, CLASS_COUNT + 1)]
    return [tf.reshape(head, [tf.shape(x)[0], -1, head.shape[-1]]) for head in heads]


def decode_boxes(offsets):
    cell_centers = (tf.range(GRID_SIZE, dtype=tf.float32) + 0.5) / GRID_SIZE
    anchors = tf.reshape(tf.stack(tf.meshgrid(cell_centers, cell_centers, indexing="ij"), -1), [-1, 2])
    with tf.control_dependencies([tf.Assert(tf.equal(tf.shape(offsets)[1], tf.shape(anchors)[0]), ["anchors"])]):
        centers, sizes = anchors + offsets[..., :2] * 0.03, 0.3 * tf.exp(offsets[..., 2:] * 0.2)
    return tf.concat([centers - sizes / 2, centers + sizes / 2], -1)


def pad_detections(x):
    padding_count = MAX_DETECTIONS - tf.shape(x)[0]
    return tf.cond(
        padding_count > 0,
        lambda: tf.concat([x, tf.zeros([padding_count, *x.shape[1:]])], 0),
        lambda: x[:MAX_DETECTIONS],
    )


def suppress_boxes(boxes, scores):
    detections = []
    for label in range(1, CLASS_COUNT + 1):
        candidates = tf.reshape(tf.where(scores[:, label] > 0.7), [-1])
        corners, candidate_scores = (
            tf.clip_by_value(tf.gather(boxes, candidates), 0, 1),
            tf.gather(scores[:, label], candidates),
        )
        selected = tf.image.non_max_suppression(
            corners, candidate_scores, tf.minimum(MAX_DETECTIONS, tf.size(candidates)), 0.4
        )
        detections.append(
            [
                tf.gather(corners, selected),
                tf.gather(candidate_scores, selected),
                tf.zeros_like(selected, tf.float32) + label,
            ]
        )
    columns = [tf.concat(parts, 0) for parts in zip(*detections)]
    count = tf.size(columns[1])
    order = tf.math.top_k(columns[1], count).indices
    return (
        *(pad_detections(tf.gather(column, order)) for column in columns),
        tf.cast(tf.minimum(count, MAX_DETECTIONS), tf.float32),
    )


def build_detector(rng, control_flow_version):
    with build_graph(control_flow_version) as graph:
        offsets, logits = build_backbone(
            rng, preprocess_images(add_placeholder("image_tensor", [None, None, None, 3], tf.uint8))
        )
        inputs = decode_boxes(offsets), tf.sigmoid(logits)
        results = tf.map_fn(lambda example: suppress_boxes(*example), inputs, fn_output_signature=(tf.float32,) * 4)
        for result, name in zip(results, OUTPUTS):
            tf.identity(result, name)
    return v1.graph_util.extract_sub_graph(graph, OUTPUTS)


@both_control_flow_versions
def test_detections_match_tensorflow_for_any_image_size(rng, control_flow_version):
    graph = build_detector(rng, control_flow_version)
    network = tfparser.parse(graph)
    assert (list(network.inputs), list(network.outputs)) == (["image_tensor"], OUTPUTS)
    runs = [{"image_tensor:0": rng.integers(256, size=shape, dtype="u1")} for shape in ((1, 45, 60, 3), (3, 20, 17, 3))]
    assert_runs_match_tensorflow(graph, [f"{name}:0" for name in OUTPUTS], *runs)


@pytest.mark.skipif("native" not in BACKENDS, reason="needs the native backend")
def test_backbone_runs_on_native_backend(rng):
    steps = tfparser.load(build_detector(rng, 1)).profile(
        {"image_tensor": rng.integers(256, size=(2, 40, 50, 3), dtype="u1")}
    )
    backends = [step.backend for step in steps if any(layer.origin.op == "Conv2D" for layer in step.layers)]
    assert set(backends) == {"native"}
