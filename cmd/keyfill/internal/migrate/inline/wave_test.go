package inline_test

import "testing"

// waveWith has its annotations from line 7 on.
func waveWith(annotations ...string) string {
	text := "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: app\n  namespace: shop\n  annotations:\n"
	for _, line := range annotations {
		text += "    " + line + "\n"
	}
	return text + "spec: {template: {metadata: {annotations: {wave.pusher.com/config-hash: abc}}}}\n"
}

const waveOn = `wave.pusher.com/update-on-config-change: "true"`

func TestWave(t *testing.T) {
	expectOutput(t, waveWith(waveOn), waveWith(`keyfill.io/rollout: all`))
	expectOutput(t,
		waveWith("keyfill.io/watch: tls", waveOn, "wave.pusher.com/extra-secrets: tls,shop/db", "wave.pusher.com/extra-configmaps: db"),
		waveWith("keyfill.io/watch: tls,db,configmap/db", `keyfill.io/rollout: all`))
	expectOutput(t, waveWith(`wave.pusher.com/update-on-config-change: "false"`, "wave.pusher.com/extra-secrets: db"), waveWith(`keyfill.io/rollout: "off"`))

	expectRefusals(t, []refusal{
		{manifest: waveWith(waveOn, "wave.pusher.com/extra-secrets: other/db"), line: 8, says: "another namespace"},
		{manifest: waveWith(waveOn, "wave.pusher.com/extra-configmaps: a, b"), line: 8, says: `no object named " b"`},
		{manifest: waveWith(waveOn, "keyfill.io/rollout: managed"), line: 7, says: "set otherwise"},
		{manifest: waveWith(waveOn, "wave.pusher.com/scheduling-disabled: default-scheduler"), line: 8, says: "schedulerName"},
		{manifest: "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {annotations: {" + waveOn + ", wave.pusher.com/extra-secrets: shop/db}}\n", line: 3, says: "the workload does not"},
	})
}
