// Linear or nearest sampling of images at the points of a grid, in two or three dimensions. All is contiguous, in float
// or double.
#pragma once

#include "runtime.h"

namespace flowshim::kernels {

struct Warp {
  Array images, grid;  // a plane has under 2^24 pixels, and the grid is finite
  bool clamps, reflects, aligns_corners, takes_nearest;
};

void warp(void* y, const Warp& warp);
void warp_backward(void* dimages, void* dgrid, const void* dy, const Warp& warp);  // either may be null

}  // namespace flowshim::kernels
