"""Ten cartoon figures, as shapes in a square from -10 to 10 with y pointing down."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    """`shapes` is `kind colour x y x y ...; ...`. The colours `body` and `trim` are random."""

    ground: Literal["sky", "road", "grass", "water", "room"]
    hue: tuple[float, float]
    saturation: tuple[float, float]
    shapes: str


_LEGS = "bar body -5 2 -6 9; bar body -3 2 -3 9; bar body 2 2 2 9; bar body 4 2 5 9"

FIGURES = {
    "airplane": Figure(
        "sky", (0, 1), (0, 0.35),
        """polygon trim -1 0 -4 -7 -2 -7 3 0; polygon trim -10 -6 -8 -6 -5 0 -9 0;
        oval body -10 -2 10 2; polygon trim -2 0 -6 8 -3 8 3 0; oval navy 6 -1.4 9 0""",
    ),
    "automobile": Figure(
        "road", (0, 1), (0.6, 1),
        """polygon body -7 1 -4 -4 3 -4 6 1; box body -10 0 10 5;
        polygon lightcyan -5 0 -3.4 -3 2.4 -3 4.4 0; box yellow 8.5 1 10 2.4;
        oval black -8 3 -3 8; oval black 3 3 8 8;
        oval silver -6.4 4.6 -4.6 6.4; oval silver 4.6 4.6 6.4 6.4""",
    ),
    "bird": Figure(
        "sky", (0, 1), (0.7, 1),
        """bar saddlebrown -9 9 9 8; line orange -1 4 -1 9; line orange 1 4 2 9;
        polygon trim -10 -3 -4 0 -5 4 -10 1; oval body -6 -4 5 6; oval body 1 -9 8 -2;
        polygon orange 7 -7 11 -5 7 -4; oval trim -5 -2 2 3; oval black 4.6 -7 6.2 -5.4""",
    ),
    "cat": Figure(
        "room", (0.03, 0.12), (0, 0.9),
        """oval body -6 2 6 12; polygon trim -8 -10 -1 -5 -7 0; polygon trim 8 -10 1 -5 7 0;
        oval body -8 -7 8 6; oval greenyellow -5 -3 -1.6 0; oval greenyellow 1.6 -3 5 0;
        line black -3.3 -3 -3.3 0; line black 3.3 -3 3.3 0; polygon pink -1.4 1 1.4 1 0 3;
        line white 2 2 10 1; line white -2 2 -10 1""",
    ),
    "deer": Figure(
        "grass", (0.06, 0.1), (0.6, 0.9),
        f"""{_LEGS.replace("bar", "line")}; oval body -7 -1 5 4; bar body 3 1 5 -4;
        oval body 3 -6 9 -3; line ivory 4 -6 1 -11; line ivory 5 -6 8 -11; line ivory 3 -8 0 -8;
        line ivory 6 -8 9 -8; oval white -8 -2 -5 1; oval white -3 0 -2 1; oval white 0 0 1 1""",
    ),
    "dog": Figure(
        "room", (0.05, 0.14), (0.1, 0.6),
        """oval body -6 3 6 12; oval body -6 -9 6 6; oval #4a2c17 -10 -8 -4 4;
        oval #4a2c17 4 -8 10 4; oval white -4 -2 4 6; oval black -2 -2 2 1;
        oval black -3.6 -5.4 -1.6 -3.4; oval black 1.6 -5.4 3.6 -3.4; oval red -1.4 3 1.4 8""",
    ),
    "frog": Figure(
        "water", (0.2, 0.36), (0.7, 1),
        """oval darkgreen -11 5 11 10; oval trim -10 1 -3 8; oval trim 3 1 10 8;
        oval body -7 -4 7 7; oval body -7 -8 -1 -2; oval body 1 -8 7 -2;
        oval white -6 -7 -2 -3; oval white 2 -7 6 -3; oval black -5 -6 -3 -4;
        oval black 3 -6 5 -4; line darkred -4 0 0 2 4 0""",
    ),
    "horse": Figure(
        "grass", (0, 0.07), (0, 0.7),
        f"""{_LEGS}; bar black -7 -2 -10 5; oval body -8 -4 5 4; polygon body 0 -2 4 -10 7 -8 5 1;
        polygon body 4 -10 7 -10 11 -5 9 -3; bar black 0 -3 4 -10; box trim -4 -4 0 0""",
    ),
    "ship": Figure(
        "water", (0, 1), (0.5, 1),
        """oval gainsboro -7 -11 0 -7; box trim -2 -7 1 -2; box white -6 -3 5 2;
        polygon body -10 2 11 1 7 8 -8 8; line navy -5 -0.6 4 -0.6; line white -11 8 10 8""",
    ),
    "truck": Figure(
        "road", (0, 1), (0.5, 1),
        """box whitesmoke -10 -7 3 5; box trim -10 -3 3 0; polygon body 4 -4 8 -4 10 1 10 5 4 5;
        polygon lightcyan 5 -3 7.4 -3 9 0 5 0; oval black -9 4 -5 8; oval black -4 4 0 8;
        oval black 5 4 9 8""",
    ),
}  # fmt: skip
