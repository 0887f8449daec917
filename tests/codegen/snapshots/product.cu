extern "C" __global__ void __launch_bounds__(128, 1) kernel(
    const ps::f16* __restrict__ x,
    const ps::f16* __restrict__ w,
    ps::f16* __restrict__ y) {
  [[maybe_unused]] const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
  // grid m < 128 by 64 on 2 warps, n < 128 by 64 on 2 warps
  // for k < 512 by 64:
  //   v0 = x[m, k]
  //   v1 = w[n, k]
  //   v2 = dot(v0, v1) over k on float16 tensor cores
  // y[m, n] = v2
  [[maybe_unused]] const int block = blockIdx.x;
  constexpr int x_tile = 0;  // 24576 shared bytes
  constexpr int w_tile = 24576;  // 24576 shared bytes
  constexpr int v2_tile = 0;  // 8192 shared bytes
  const int n_block = block % 2;
  const int m_block = block / 2;
  PS_UNROLL(stage, 2) {
    PS_UNROLL(m, 4) {
      ps::copy<8>(ps::step<128>(x_tile + stage * 8192 + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16), m * 2048),
          x + (m_block * 32768 + warp * 2048 + lane / 8 * 512 + lane % 8 * 8) + (m * 8192 + stage * 64));
    }
    PS_UNROLL(n, 4) {
      ps::copy<8>(ps::step<128>(w_tile + stage * 8192 + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16), n * 2048),
          w + (n_block * 32768 + warp * 2048 + lane / 8 * 512 + lane % 8 * 8) + (n * 8192 + stage * 64));
    }
    ps::commit_copies();
  }
  int slot = 0;
  float v2[4][8];
  PS_UNROLL(m, 4) PS_UNROLL(n, 8) v2[m][n] = 0.0f;
  const int x_tile_at = ps::keep(ps::swizzle<128>(warp % 2 * 4096 + lane / 8 % 2 * 1024 + lane % 8 * 128 + lane / 16 * 16));
  const int w_tile_at = ps::keep(ps::swizzle<128>(warp / 2 * 4096 + lane / 16 * 1024 + lane % 8 * 128 + lane / 8 % 2 * 16));
  const int x_tile_at_2 = ps::keep(ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16));
  #pragma unroll 1
  for (int k_trip = 0; k_trip < 8; ++k_trip, slot = slot == 2 ? 0 : slot + 1) {
    ps::wait_for_copies<1>();
    const int free_slot = slot == 0 ? 2 : slot - 1;
    const int k_ahead = k_trip + 2;
    __syncthreads();
    if (k_ahead < 8) {
      PS_UNROLL(m, 4) {
        ps::copy<8>(ps::step<128>(x_tile + free_slot * 8192 + x_tile_at_2, m * 2048),
            x + (m_block * 32768 + warp * 2048 + lane / 8 * 512 + k_ahead * 64 + lane % 8 * 8) + m * 8192);
      }
      PS_UNROLL(n, 4) {
        ps::copy<8>(ps::step<128>(w_tile + free_slot * 8192 + x_tile_at_2, n * 2048),
            w + (n_block * 32768 + warp * 2048 + lane / 8 * 512 + k_ahead * 64 + lane % 8 * 8) + n * 8192);
      }
    }
    ps::commit_copies();
    PS_UNROLL(k_step, 4) {
      ps::Pack<ps::f16, 2> x_in[4][2];
      PS_UNROLL(m, 2) {
        ps::read_matrices<false>(ps::step<128>(x_tile + slot * 8192 + x_tile_at, m * 2048 + k_step * 32),
            x_in[m * 2][0].word[0], x_in[m * 2 + 1][0].word[0], x_in[m * 2][1].word[0],
            x_in[m * 2 + 1][1].word[0]);
      }
      ps::Pack<ps::f16, 2> w_in[4][2];
      PS_UNROLL(n, 2) {
        ps::read_matrices<false>(ps::step<128>(w_tile + slot * 8192 + w_tile_at, n * 2048 + k_step * 32),
            w_in[n * 2][0].word[0], w_in[n * 2][1].word[0], w_in[n * 2 + 1][0].word[0],
            w_in[n * 2 + 1][1].word[0]);
      }
      PS_UNROLL(m, 2) PS_UNROLL(n, 4) {
        ps::mma<ps::f16>(
            v2[m * 2][n * 2], v2[m * 2][n * 2 + 1], v2[m * 2 + 1][n * 2], v2[m * 2 + 1][n * 2 + 1],
            x_in[m * 2][0].word[0], x_in[m * 2 + 1][0].word[0], x_in[m * 2][1].word[0],
                x_in[m * 2 + 1][1].word[0],
            w_in[n][0].word[0], w_in[n][1].word[0]);
      }
    }
  }
  ps::Pack<ps::f16, 2> v2_packed[4][4];
  PS_UNROLL(m, 4) PS_UNROLL(n, 4) {
    float run[2];
    PS_UNROLL(j, 2) run[j] = v2[m][n * 2 + j];
    v2_packed[m][n] = ps::pack<ps::f16>(run);
  }
  __syncthreads();
  PS_UNROLL(m, 4) PS_UNROLL(n, 4) {
    ps::write(ps::step<128>(v2_tile + ps::swizzle<128>(warp % 2 * 4096 + lane / 4 * 128 + warp / 2 * 64 + lane % 4 * 4), m * 1024 + n * 16),
        v2_packed[m][n]);
  }
  ps::Pack<ps::f16, 8> v2_out[4];
  __syncthreads();
  PS_UNROLL(m, 4) {
    v2_out[m] = ps::read<ps::f16, 8>(ps::step<128>(v2_tile + ps::swizzle<128>(warp * 512 + lane / 8 * 128 + lane % 8 * 16),
        m * 2048));
  }
  PS_UNROLL(m, 4) {
    ps::store(v2_out[m],
        y + (m_block * 8192 + warp * 512 + lane / 8 * 128 + n_block * 64 + lane % 8 * 8) + m * 2048);
  }
}
