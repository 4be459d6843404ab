// Browsers turn a JPEG or a PNG upright, as the daemon does, but not all of them a WebP.

const ORIENTATION_TAG = 0x112;

// For each of EXIF's orientations from 1, the matrix that makes a picture upright about its middle.
const TURNS = [
  [1, 0, 0, 1],
  [-1, 0, 0, 1],
  [-1, 0, 0, -1],
  [1, 0, 0, -1],
  [0, 1, 1, 0],
  [0, 1, -1, 0],
  [0, -1, -1, 0],
  [0, -1, 1, 0],
];

const wordAt = (view, at) => String.fromCharCode(...new Uint8Array(view.buffer, at, 4));

function orientationIn(view, start) {
  const tiff = start + (wordAt(view, start) === "Exif" ? 6 : 0);
  const isLittle = wordAt(view, tiff).startsWith("II");
  const directory = tiff + view.getUint32(tiff + 4, isLittle);
  for (let i = 0; i < view.getUint16(directory, isLittle); i++) {
    const entry = directory + 2 + 12 * i;
    if (view.getUint16(entry, isLittle) === ORIENTATION_TAG) {
      return view.getUint16(entry + 8, isLittle);
    }
  }
  return 1;
}

// Returns a `blob` to decode, and the `turn` that the browser will then have left undone.
export async function withTurn(file) {
  const view = new DataView(await file.arrayBuffer());
  try {
    for (let at = 12; wordAt(view, 8) === "WEBP" && at < view.byteLength; ) {
      if (wordAt(view, at) === "EXIF") {
        const turn = TURNS[orientationIn(view, at + 8) - 1] ?? TURNS[0];
        return { blob: new Blob([file.slice(0, at), "JUNK", file.slice(at + 4)]), turn };
      }
      at += 8 + 2 * Math.ceil(view.getUint32(at + 4, true) / 2);
    }
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // damaged EXIF turns nothing
  }
  return { blob: file, turn: TURNS[0] };
}
