//go:build !race

package model

const defaultSequences = 200
