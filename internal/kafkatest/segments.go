package kafkatest

import "path/filepath"

// Segments returns the files in which a broker keeps a topic's records. A test may cut them while it is down.
func (c *Cluster) Segments(broker int, topic string) ([]string, error) {
	return filepath.Glob(filepath.Join(c.brokers[broker].dir, "data", topic+"-*", "*.log"))
}
