from dataclasses import replace

from skfacebayes._anonymize import policy


def create_face(face, col, size=60, **fields):
    return replace(face, centroid=(300, col), size=(size, size), **{"tilt": 0} | fields)


def test_tiny_and_sideways_boxes_need_a_higher_score(face):
    shape = 600, 800
    min_score = policy.compute_min_score(create_face(face, 100), shape)
    weak = create_face(face, 100, score=min_score + 0.7)  # with the isolation penalty
    tiny, sideways = create_face(weak, 200, 12), create_face(weak, 300, tilt=90)
    assert policy.select_faces([weak, tiny, sideways], shape) == [weak]
    assert policy.select_faces([weak], (6000, 8000)) == []
    confident = create_face(face, 400, tilt=90, score=9)
    assert policy.select_faces([confident, weak, sideways], shape) == [
        confident,
        sideways,
    ]


def test_min_score_is_higher_beside_one_face_than_in_a_crowd(face):
    shape = 600, 800
    min_score = policy.compute_min_score(create_face(face, 50, 30), shape)
    weak = create_face(face, 50, 30, score=min_score + 0.1)
    crowd = [create_face(face, col, 90, score=9) for col in range(200, 800, 150)]
    assert weak in policy.select_faces([*crowd, weak], shape)
    assert policy.select_faces([crowd[0], weak], shape) == [crowd[0]]


def test_min_score_is_lower_among_confident_faces_of_similar_size(face):
    shape = 600, 800
    min_score = policy.compute_min_score(create_face(face, 50, 30), shape)
    weak = create_face(face, 50, 30, score=min_score - 0.5)
    for size, is_selected in (30, True), (90, False):
        crowd = [create_face(face, col, size, score=9) for col in range(200, 800, 150)]
        assert (weak in policy.select_faces([*crowd, weak], shape)) == is_selected


def test_duplicate_at_another_tilt_does_not_suppress_a_face(face):
    weak, confident = (
        create_face(face, 100, score=-0.2),
        create_face(face, 400, score=9),
    )
    rotated = [replace(weak, tilt=90, score=0), replace(confident, tilt=180, score=6)]
    candidates = [confident, *rotated[::-1], weak]
    assert policy.select_faces(candidates, (600, 800)) == [confident, weak]
