/** Keeps a slow answer from overwriting a newer one. Each `begin` gives a check that stays true
 * until the next. */
export class Latest {
  #count = 0;

  begin() {
    this.#count += 1;
    return this.current();
  }

  current() {
    const mine = this.#count;
    return () => mine === this.#count;
  }
}
