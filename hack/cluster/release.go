package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

// LastRelease is the commit that every later version must upgrade from, and roll back to.
const LastRelease = "2c4b7eb"

// A Version is a binary and its chart.
type Version struct{ Binary, Chart string }

// BuildKeyfill builds the checkout's keyfill into dir and returns its path.
func BuildKeyfill(ctx context.Context, dir string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return build(ctx, root, dir)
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
	binary, err := build(ctx, dir, dir)
	return Version{binary, filepath.Join(dir, "manifests", "chart")}, err
}

func build(ctx context.Context, source, dir string) (string, error) {
	binary, err := filepath.Abs(filepath.Join(dir, "keyfill"))
	if err != nil {
		return "", err
	}
	command := exec.CommandContext(ctx, "go", "build", "-o", binary, "./cmd/keyfill")
	command.Dir = source
	if out, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building keyfill: %w\n%s", err, out)
	}
	return binary, nil
}
