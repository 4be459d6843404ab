// Pan and zoom over a drawing, by mouse, touch and keys.

const MARGIN = 28;
const KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  content = { width: 1, height: 1 };
  width = 0;
  height = 0;
  #pointers = new Map();
  #travel = 0;

  // `moved` is called after any change, and `tapped` with the element under a click.
  constructor(element, moved, tapped) {
    this.element = element;
    this.moved = moved;
    let pressed;
    element.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      pressed = event.target;
      this.#travel = 0;
      this.#pointers.set(event.pointerId, event);
      element.setPointerCapture(event.pointerId);
    });
    element.addEventListener("pointermove", (event) => this.#drag(event));
    element.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
    element.addEventListener("pointerup", (event) => {
      if (this.#pointers.delete(event.pointerId) && this.#travel < 5) tapped(pressed);
    });
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.#measure()).observe(element);
  }

  // What was in the middle stays there.
  #measure() {
    const { width, height } = this.element.getBoundingClientRect();
    if (!width) return;
    const wider = width - this.width;
    Object.assign(this, { width, height });
    this.pan(wider / 2, 0);
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const other = [...this.#pointers.values()].find((pointer) => pointer !== before);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.#pointers.set(event.pointerId, event);
    this.#travel += distance(event, before);
    if (other) this.zoom(distance(event, other) / (distance(before, other) || 1), other);
    else this.pan(event.clientX - before.clientX, event.clientY - before.clientY);
  }

  #wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (event.ctrlKey || event.metaKey) {
      this.zoom(2 ** (-clamp(event.deltaY * unit, -30, 30) / 80), event);
    } else {
      this.pan(-event.deltaX * unit, -event.deltaY * unit);
    }
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey) return;
    if (KEYS[event.key]) this.pan(...KEYS[event.key].map((step) => step * 80));
    else if ("+=-".includes(event.key)) this.zoom(event.key === "-" ? 0.8 : 1.25);
    else return;
    event.preventDefault();
  }

  get #scaleOfWhole() {
    const { width, height } = this.content;
    return Math.min(1, (this.width - 2 * MARGIN) / width, (this.height - 2 * MARGIN) / height);
  }

  // The drawing never leaves the window altogether.
  pan(dx, dy) {
    const { width, height } = this.content;
    this.x = clamp(this.x + dx, MARGIN - width * this.scale, this.width - MARGIN);
    this.y = clamp(this.y + dy, MARGIN - height * this.scale, this.height - MARGIN);
    this.moved();
  }

  // About the pointer, or else the middle.
  zoom(factor, pointer) {
    const { left, top } = this.element.getBoundingClientRect();
    const x = pointer ? pointer.clientX - left : this.width / 2;
    const y = pointer ? pointer.clientY - top : this.height / 2;
    const scale = clamp(this.scale * factor, Math.min(this.#scaleOfWhole, 0.3), 3);
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  centre(x, y, scale = this.scale) {
    this.#measure();
    Object.assign(this, { scale, x: this.width / 2 - x * scale, y: this.height / 2 - y * scale });
    this.pan(0, 0);
  }

  fit() {
    this.centre(this.content.width / 2, this.content.height / 2, this.#scaleOfWhole);
  }

  // A small drawing is shown whole, and a large one from its top, around `x`.
  open(content, x) {
    this.content = content;
    this.#measure();
    if (this.#scaleOfWhole > 0.7) return this.fit();
    const fits = content.width + 2 * MARGIN < this.width;
    this.centre(fits ? content.width / 2 : x, this.height / 2 - MARGIN, 1);
  }

  // The part of the drawing that is in the window.
  get window() {
    const { x, y, width, height, scale } = this;
    const [left, top] = [-x / scale, -y / scale];
    return { left, top, right: left + width / scale, bottom: top + height / scale };
  }
}
