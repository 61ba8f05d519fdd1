package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// LastRelease is the commit that every later version must upgrade from, and roll back to.
const LastRelease = "2c4b7eb"

// A Version is a binary and its chart.
type Version struct{ Binary, Chart string }

// BuildKeyfill builds the checkout's keyfill into dir and returns its path. Like a release, it is static and has no race detector.
func BuildKeyfill(ctx context.Context, dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return build(ctx, root, filepath.Join(dir, "keyfill"), "CGO_ENABLED=0")
}

func buildWithRaceDetector(ctx context.Context, dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return build(ctx, root, filepath.Join(dir, "race", "keyfill"), "CGO_ENABLED=1", "-race")
}

// BuildLastRelease unpacks LastRelease from the clone's history into dir, and builds it.
func BuildLastRelease(ctx context.Context, dir string) (Version, error) {
	root, err := Root()
	if err != nil {
		return Version{}, err
	}
	archive := filepath.Join(dir, "source.tar")
	if out, err := exec.CommandContext(ctx, "git", "-C", root, "archive", "--output", archive, LastRelease).CombinedOutput(); err != nil {
		return Version{}, fmt.Errorf(`this needs commit %s, which the clone lacks; run "git fetch --unshallow": %w: %s`, LastRelease, err, out)
	}
	if out, err := exec.CommandContext(ctx, "tar", "-xf", archive, "-C", dir).CombinedOutput(); err != nil {
		return Version{}, fmt.Errorf("unpacking %s: %w: %s", LastRelease, err, out)
	}
	binary, err := build(ctx, dir, filepath.Join(dir, "keyfill"), "CGO_ENABLED=0")
	return Version{binary, filepath.Join(dir, "manifests", "chart")}, err
}

func build(ctx context.Context, source, output, cgo string, flags ...string) (string, error) {
	binary, err := filepath.Abs(output)
	if err != nil {
		return "", err
	}
	// Linking is much quicker without a debugger's tables, which stack traces do not need.
	args := slices.Concat([]string{"build", "-ldflags=-s -w", "-o", binary}, flags, []string{"./cmd/keyfill"})
	command := exec.CommandContext(ctx, "go", args...)
	command.Dir, command.Env = source, append(os.Environ(), cgo)
	if out, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building keyfill: %w\n%s", err, out)
	}
	return binary, nil
}
