package cluster

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

// memoryLimit is the chart's default, in bytes.
const memoryLimit = 512 << 20

// hasRaceDetector reports whether a binary was built with -race. It then takes several times the
// memory, so no limit applies to it.
func hasRaceDetector(binary string) bool {
	info, err := buildinfo.ReadFile(binary)
	return err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// peakMemory returns the most that the process has had resident, in bytes. It is 0 without Linux's /proc.
func (p *process) peakMemory() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB int64
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB << 10
}

// killAbove stands in for a container's memory limit, until the process ends.
func (p *process) killAbove(limit int64) {
	for {
		select {
		case <-p.done:
			return
		case <-time.After(pollInterval):
		}
		if peak := p.peakMemory(); peak > limit {
			p.outOfMemory.Store(peak)
			p.kill()
		}
	}
}

// PeakMemory returns the most that keyfill has had resident since Start, in bytes. Past the
// chart's limit it is killed, as in a container, and Stop says so. Neither means anything
// with the race detector: run Stack.PlainBinary.
func (kf *Keyfill) PeakMemory() int64 {
	if kf.process == nil {
		return 0
	}
	return max(kf.process.peakMemory(), kf.process.outOfMemory.Load())
}
