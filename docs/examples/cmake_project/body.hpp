#pragma once

struct Body {
  float mass;
  float height;
  float speed;
};

constexpr float gravity = 9.8F;
