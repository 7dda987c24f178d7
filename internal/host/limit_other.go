//go:build !unix

package host

func descriptorLimit() int { return mostDescriptors }
