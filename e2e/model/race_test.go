//go:build race

package model

// The race detector makes each sequence several times slower.
const defaultSequences = 40
