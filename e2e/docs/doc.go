// Package docs runs the commands of the README and the manual, and follows their links.
package docs
