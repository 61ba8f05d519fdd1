// Package fill works out what a Secret should hold. Admission and the leader share it.
//
// A write goes through three steps. planFill compares it with what was filled before and
// says whether a store must be read. The Filler reads. decide builds the Secret to store.
// The first and last are pure.
//
// The leader writes no value. Compare runs the same steps to learn whether a Secret is behind its
// stores, and the leader then asks admission to fill it again, so that no field changes its owner.
package fill
