# Draws link_bench's ratios and their targets, as SVG on stdout.
# usage: gnuplot -c chart.gnuplot DATA
stats ARG1 using 2 nooutput
set terminal svg size 720,(90 + 28 * STATS_records) font 'sans-serif,13' background 'white'
set key at screen 0.02,0.99 left top horizontal reverse Left samplen 1 maxrows 1
set border 3
set tics nomirror
set logscale x 2
set grid x
set tmargin 2
set xtics ('1/8' 0.125, '1/4' 0.25, '1/2' 0.5, 1, 2, 4, 8, 16)
set xlabel 'ratio to the baseline'
set xrange [0.125:16]
set yrange [STATS_records - 0.5:-0.5]
set style fill solid noborder
bar(wanted) = $4 == wanted ? $2 : NaN
plot ARG1 using 2:0:(0.125):(bar(1)):($0 - 0.3):($0 + 0.3):ytic(1) with boxxyerror linecolor '#4477aa' title 'met', \
  '' using 2:0:(0.125):(bar(0)):($0 - 0.3):($0 + 0.3) with boxxyerror linecolor '#ee7733' title 'missed', \
  '' using 3:0 with points pointtype 13 linecolor 'black' title 'target'
