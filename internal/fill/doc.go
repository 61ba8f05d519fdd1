// Package fill works out what a Secret should hold. Admission and the leader share it.
//
// A write goes through three steps. planFill compares it with what was filled before and
// gives each key an action: carry its value, or read it. The Filler reads. evaluate and decide
// build the Secret to store. The first and last steps are pure.
//
// The leader writes no value. Compare runs the same steps to learn whether a Secret is behind its
// stores, and the leader then asks admission to fill it again, so that no field changes its owner.
package fill
