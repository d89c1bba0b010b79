// Package layers holds the tests that keep imports pointing one way and the engine's dependencies few.
package layers
